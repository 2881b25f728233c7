"""Revisions, which complete the cache key of a user's model.

What a model reads is known only after it has run, but keys are needed before. So keys contain the id of a revision,
and workers append each dependency to that revision before they store a prediction that used it. A later run continues
a revision only if every dependency is in its recorded state, and starts a new one otherwise.
"""

import time
import uuid

from hdrbench.inference.dependencies import DependencySet
from hdrbench.results.store import ResultStore

_MAX_CANDIDATE_COUNT = 8  # undoing one of the latest few edits brings its scores back


def read_revision(store: ResultStore, model_key: str, revision: str) -> DependencySet | None:
    """Return the dependencies of a revision; None if they are missing or corrupt."""
    dependencies = store.read_dependencies(model_key, revision)
    return None if dependencies is None else DependencySet(dependencies)


def create_revision() -> str:
    """Return a new id, which sorts after the earlier ones."""
    return f"{time.time_ns():020}-{uuid.uuid4().hex[:12]}"


def find_current_revision(store: ResultStore, model_key: str) -> str | None:
    """Return the newest revision of a model whose dependencies are all unchanged, if there is one."""
    for revision in store.list_revisions(model_key)[:_MAX_CANDIDATE_COUNT]:
        if (dependencies := read_revision(store, model_key, revision)) and dependencies.is_current():
            return revision
    return None
