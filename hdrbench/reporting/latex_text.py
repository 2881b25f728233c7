"""Converts any text to ASCII LaTeX that compiles without packages."""

import re
import unicodedata
from functools import cache

from pylatexenc.latexencode import get_builtin_uni2latex_dict

_ESCAPES = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    '"': r'\texttt{"}',
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "†": r"$\dagger$",
    # After the \\ that ends a table row, these would be parsed as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}

# The macros in pylatexenc's table that the LaTeX kernel provides in its default font encoding.
_MATH_MACROS = re.compile(
    r"""ensuremath
    | (var)?(epsilon|theta|pi|rho|sigma|phi) | alpha | beta | gamma | delta | zeta | eta | iota | kappa | lambda | mu
    | nu | xi | tau | upsilon | chi | psi | omega
    | Gamma | Delta | Theta | Lambda | Xi | Pi | Sigma | Upsilon | Phi | Psi | Omega
    | approx | cdot | circ | ell | equiv | geq | gg | in | infty | leq | ll | mp | nabla | neq | odot | oplus | otimes
    | partial | pm | propto | sim | simeq | star | sum | times | leftrightarrow | Rightarrow""",
    re.VERBOSE,
)
_TEXT_MACROS = re.compile(
    r"""['`^"~=.] | [cHruv] | AA | aa | AE | ae | OE | oe | [LlOoij] | ss
    | text(bullet|copyright|daggerdbl|degree|div|ellipsis|emdash|endash|euro|mu|onehalf|periodcentered)
    | text(left|right|up|down)arrow | textquote(dbl)?(left|right) | text(one|two|three)superior
    | text(registered|section|sterling|times|trademark|yen)""",
    re.VERBOSE,
)


def escape_latex(text: str) -> str:
    r"""Escape `text` so that it is typeset literally.

    Control characters become spaces. A character that LaTeX has no symbol for is written as its code point.

    >>> print(escape_latex("μ-Net 100%"))
    {\ensuremath{\mu}}-Net 100\%
    """
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
    return re.sub(r"-(?=-)", "-{}", escaped)  # prevents dash ligatures


@cache
def _escape_character(character: str) -> str:
    if not character.isprintable():
        return " "
    if character.isascii() or character in _ESCAPES:
        return _ESCAPES.get(character, character)
    replacement = get_builtin_uni2latex_dict().get(ord(character), "")
    macros = re.findall(r"\\([A-Za-z]+|.)", replacement)
    if replacement and all(map(_TEXT_MACROS.fullmatch, macros)):
        return f"{{{replacement}}}"
    if replacement.startswith(r"\ensuremath") and all(map(_MATH_MACROS.fullmatch, macros)):
        return f"{{{replacement}}}"
    decomposed = unicodedata.normalize("NFKD", character)
    base = "".join(part for part in decomposed if not unicodedata.combining(part))
    # Dropping a combining mark is harmless on a letter, but would negate a symbol such as "not less than".
    if base and base != character and (base.isalpha() or base == decomposed):
        return "".join(map(_escape_character, base))
    return f"{{[U+{ord(character):04X}]}}"
