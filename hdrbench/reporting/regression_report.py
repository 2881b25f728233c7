"""The gate's results as markdown for people and as JUnit XML for CI servers."""

from collections.abc import Sequence
from xml.etree import ElementTree

from hdrbench.console import format_count, replace_unprintable
from hdrbench.regression.comparison import CheckResult
from hdrbench.reporting.markdown import escape_markdown, format_markdown_table


def format_summary(results: Sequence[CheckResult]) -> str:
    checks = format_count(len(results), "check")
    failed = [result for result in results if result.failure]
    if not failed:
        rows = format_count(len({(result.dataset, result.protocol, result.model) for result in results}), "row")
        return f"# Gate passed\n\nAll {checks} of {rows} are within tolerance.\n"
    header = ["Model", "Dataset", "Protocol", "Check", "Problem"]
    cells = [(result.model, result.dataset, result.protocol, result.subject, result.failure) for result in failed]
    table = format_markdown_table([header, *([*map(escape_markdown, row)] for row in cells)], range(len(header)))
    return f"# Gate failed\n\n{len(failed)} of {checks} failed.\n\n{table}\n"


def format_junit(results: Sequence[CheckResult]) -> bytes:
    """XML cannot represent control characters, so they are replaced."""
    totals = {"tests": str(len(results)), "failures": str(sum(bool(result.failure) for result in results))}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name="hdrbench check")
    for result in results:
        class_name = replace_unprintable(f"{result.dataset}.{result.protocol}")
        name = replace_unprintable(f"{result.model}: {result.subject}")
        case = ElementTree.SubElement(suite, "testcase", classname=class_name, name=name)
        if result.failure:
            ElementTree.SubElement(case, "failure", message=replace_unprintable(result.failure))
        elif result.change:
            ElementTree.SubElement(case, "system-out").text = replace_unprintable(result.change)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
