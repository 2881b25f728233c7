"""Scoring the predictions of one scene or clip, in a worker."""

from dataclasses import asdict

from hdrbench.catalog.protocol_card import ProtocolCard
from hdrbench.data.scene import Scene
from hdrbench.evaluation.jobs import describe_error
from hdrbench.results.schema import PredictionMetadata, SceneResult
from hdrbench.results.store import Prediction
from hdrbench.scoring.clip_scorer import ClipPair, score_clip
from hdrbench.scoring.diagnostics import DiagnosticScorer
from hdrbench.scoring.scorer import SceneScores, Scorer


class SceneScorer:
    """Scores every model on `scene`. What depends only on the truth and the protocol is computed once."""

    def __init__(self, scene: Scene, device: str) -> None:
        self.scene, self._device = scene, device
        self._scorers: dict[str, tuple[Scorer, DiagnosticScorer]] = {}

    def score(self, prediction: Prediction, protocol: ProtocolCard | None) -> SceneResult:
        """Return the scores under `protocol`, or the error of a metric as a failure. Without a truth there are none."""
        metadata = asdict(prediction.metadata)
        if protocol is None or self.scene.truth is None:
            return SceneResult(**metadata)
        try:
            if protocol.name not in self._scorers:
                scorer = Scorer(protocol, self.scene.truth, self._device)
                self._scorers[protocol.name] = scorer, DiagnosticScorer(scorer, self.scene.frames, self.scene.times)
            scorer, diagnostic_scorer = self._scorers[protocol.name]
            scores, diagnostics = scorer.score(prediction.image), diagnostic_scorer.score(prediction.image)
        except Exception as error:
            return SceneResult(failure=describe_error(error), **metadata)
        return _build_result(scores, prediction.metadata, diagnostics)


def score_predicted_clip(
    clip: ClipPair, metadata: PredictionMetadata, protocol: ProtocolCard, device: str
) -> SceneResult:
    """Return the scores of a clip under `protocol`, or the error of a metric or a file as a failure."""
    try:
        return _build_result(score_clip(protocol, clip, device), metadata, diagnostics={})
    except Exception as error:
        return SceneResult(failure=describe_error(error), **asdict(metadata))


def _build_result(scores: SceneScores, metadata: PredictionMetadata, diagnostics: dict[str, float]) -> SceneResult:
    return SceneResult(
        values=scores.values,
        too_small=scores.too_small,
        gain=scores.gain,
        white=scores.white,
        diagnostics=diagnostics,
        **asdict(metadata),
    )
