"""Answers as JSON. Fields may be added here, and never renamed or removed."""

from dataclasses import asdict

from packaging.version import Version

from harness.core import summary
from harness.core.flaky import failure_rate, false_pass_chances
from harness.core.history import NEWER, OLDER, Window
from harness.core.outcome import Outcome
from harness.core.verdict import Verdict
from harness.jobs.finding import Finding, Source
from harness.jobs.run import Run


def of_finding(finding: Finding) -> dict[str, object]:
    history, fresh = finding.history, finding.coming_from(Source.RUN)

    def torch_of(version: Version) -> str | None:
        setup = history.outcomes[version].setup
        return (
            str(version)
            if finding.package == "torch"
            else setup.get("torch", "").partition("+")[0] or None
        )

    return {
        "device": finding.device,
        "backend": finding.backend,
        "downloaded_bytes": finding.downloaded_bytes,
        "summary": finding.summary,
        "complete": not finding.faults and not finding.interrupted,
        "interrupted": finding.interrupted,
        "package": finding.package,
        "channel": finding.channel or "stable",
        "reference": history.reference,
        "windows": [_window(finding, window) for window in history.windows],
        "probes": [
            _probe(torch_of(release), verdict, history.outcomes[release], release not in fresh)
            | {
                "version": release,
                "similar": verdict is Verdict.OTHER_FAILURE and history.matches(release),
                "source": finding.sources[release],
                "runs": len(history.trials[release]),
            }
            for release, verdict in history.verdicts.items()
        ],
        "inferred": {
            str(release): history.inferred[release] for release in sorted(history.inferred)
        },
        "stand_in": history.bug.stand_in,
        "rate": (rate := failure_rate(history)) and asdict(rate),
        "scouted": [],
        "notes": finding.notes,
    }


def of_run(run: Run) -> dict[str, object]:
    outcome = run.trial.outcome
    output = {"stdout": outcome.stdout, "stderr": outcome.stderr}
    return {
        "device": run.device,
        "backend": run.backend,
        "downloaded_bytes": run.downloaded_bytes,
        "probes": [_probe(run.torch, run.verdict, outcome, run.trial.cached) | output],
        "stand_in": run.repro.about.stand_in,
        "rate": {"reproduced": run.verdicts.count(Verdict.REPRODUCED), "runs": len(run.verdicts)},
        "notes": run.notes,
    }


def _window(finding: Finding, window: Window) -> dict[str, object]:
    history = finding.history
    bad = [r for r in history.outcomes if window.first_bad <= r <= window.last_bad]
    wordings = summary.by_wording((r, history.outcomes[r]) for r in bad if history.matches(r))
    return asdict(window) | {
        "no_last_good_because": summary.why_no_boundary(history, window.first_bad, OLDER),
        "no_fixed_in_because": summary.why_no_boundary(history, window.last_bad, NEWER),
        "nearest_older_pass": history.nearest_pass(window.first_bad, OLDER),
        "nearest_newer_pass": history.nearest_pass(window.last_bad, NEWER),
        "chance_of_luck": {
            str(r): chance for r, chance in false_pass_chances(history, window).items()
        },
        "wordings": [{"text": text, "releases": seen} for text, seen in wordings.items()],
        "boundaries": [
            asdict(b) | {"blame": b.blame and asdict(b.blame) | {"text": str(b.blame)}}
            for b in finding.boundaries(window)
        ],
    }


def _probe(
    torch: str | None, verdict: Verdict, outcome: Outcome, cached: bool
) -> dict[str, object]:
    return {
        "torch": torch,
        "cuda": outcome.setup.get("cuda"),
        "verdict": verdict,
        "test": outcome.test or None,
        "detail": outcome.text,
        "cached": cached,
        "seconds": outcome.seconds,
        "setup": outcome.setup,
    }
