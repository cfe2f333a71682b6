"""An ensemble: combining its members' posteriors, scoring their predictions, and its manifest."""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import AnyArray, Floats, Ints
from gbndsl.core.diagnostics import GbnError, SourceText, Span
from gbndsl.core.mixtures import log_mean_exp, mixture_moments
from gbndsl.core.names import normalise, quote, spell
from gbndsl.core.sources import Folder, decode
from gbndsl.core.writing import write_text
from gbndsl.inference import rows_for
from gbndsl.model import Model
from gbndsl.model.dataset import DataSet

FORMAT = "gbnc ensemble"
VERSION = 1
_HINT = "restore the file, or learn the ensemble again"


class StateScore:
    """Accuracy of the most probable state, and the information reward, 1 + log2 P(true state)."""

    def __init__(self) -> None:
        self.rows = self._right = 0
        self._reward = 0.0

    def add(self, posteriors: Floats, truth: AnyArray) -> None:
        rows = np.flatnonzero((truth >= 0) & ~np.isnan(posteriors[:, 0]))
        self.rows += len(rows)
        self._right += int(np.count_nonzero(posteriors.argmax(axis=1)[rows] == truth[rows]))
        with np.errstate(divide="ignore"):
            self._reward += len(rows) + float(np.log2(posteriors[rows, truth[rows]]).sum())

    def summary(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "accuracy": self._right / self.rows,
            "information_reward": self._reward,
            "reward_per_row": self._reward / self.rows,
        }


class ErrorScore:
    """The error of the posterior mean: its root mean square, mean size, and mean."""

    def __init__(self) -> None:
        self.rows = 0
        self._length = self._absolute = self._signed = 0.0

    def add(self, posteriors: Floats, truth: AnyArray) -> None:
        errors = posteriors[:, 0] - truth
        errors = errors[~np.isnan(errors)]
        self.rows += len(errors)
        if largest := float(np.abs(errors).max(initial=0)):
            length = largest * float(np.linalg.norm(errors / largest))
            self._length = math.hypot(self._length, length)
        self._absolute += float(np.abs(errors).sum())
        self._signed += float(errors.sum())

    def summary(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "rmse": self._length / math.sqrt(self.rows),
            "mean_absolute_error": self._absolute / self.rows,
            "bias": self._signed / self.rows,
        }


ErrorRecord: TypeAlias = Mapping[str, Ints]
"""For each discrete node, how often each true state (rows) met each vote (columns)."""


class Combined(NamedTuple):
    """As an engine's predictions; `extras` says for each row how far the members disagree."""

    posteriors: tuple[Floats, ...]
    log_likelihood: Floats
    extras: dict[str, Floats]


def error_record(model: Model, data: DataSet, nodes: Sequence[int] | None = None) -> ErrorRecord:
    """The member's votes on its training rows, each given the rest of its row."""
    record = {}
    for node in np.flatnonzero(model.cardinalities).tolist() if nodes is None else nodes:
        (posteriors,) = rows_for(model).predict(data, np.array([node])).posteriors
        truth, size = data.columns[node], posteriors.shape[1]
        known = (truth >= 0) & ~np.isnan(posteriors[:, 0])
        cells = truth[known] * size + posteriors[known].argmax(axis=1)
        record[model.names[node]] = np.bincount(cells, minlength=size**2).reshape(size, size)
    return record


class Committee:
    """Members with the same nodes and states. With error records they vote; else they average."""

    def __init__(self, members: Sequence[Model], records: Sequence[ErrorRecord] = ()) -> None:
        self.model = members[0]
        self.members = members
        self._records = records

    def predict(self, data: DataSet, targets: Ints) -> Combined:
        """A member that finds a row impossible has no say in it."""
        found = [rows_for(member).predict(data, targets) for member in self.members]
        posteriors, extras = [], {}
        for place, node in enumerate(targets.tolist()):
            stack = np.array([each.posteriors[place] for each in found])
            name = self.model.names[node]
            if self.model.states_of(node):
                combined, spread = self._states(name, stack)
            else:
                combined, spread = _moments(stack)
            posteriors.append(combined)
            extras[f"disagreement({spell(name)})"] = spread
        likelihoods = log_mean_exp(np.array([each.log_likelihood for each in found]))
        return Combined(tuple(posteriors), likelihoods, extras)

    def _states(self, name: str, stack: Floats) -> tuple[Floats, Floats]:
        """The disagreement is the mean total variation distance from the members' average."""
        average = _mean(stack)
        spread = _mean(np.abs(stack - average).sum(axis=2)) / 2
        if not self._records:
            return average, spread
        votes = weighed_votes(stack, [record[name] for record in self._records])
        return np.where(np.isnan(average), np.nan, votes), spread


def weighed_votes(stack: Floats, records: Sequence[Ints]) -> Floats:
    """P(state | votes), in proportion to P(state) prod_k P(vote_k | state), from the records.

    Every count is raised by one, so that no member has a veto.
    """
    beliefs = np.tile(np.log(records[0].sum(axis=1) + 1.0), (stack.shape[1], 1))
    for posteriors, record in zip(stack, records, strict=True):
        likelihoods = np.log((record + 1.0) / (record + 1.0).sum(axis=1, keepdims=True))
        votes = ~np.isnan(posteriors[:, 0])
        beliefs[votes] += likelihoods.T[posteriors[votes].argmax(axis=1)]
    beliefs = np.exp(beliefs - beliefs.max(axis=1, keepdims=True))
    return np.asarray(beliefs / beliefs.sum(axis=1, keepdims=True))


def _moments(stack: Floats) -> tuple[Floats, Floats]:
    """The mixture's mean and variance; the disagreement is the sd of the members' means."""
    members, rows = np.nonzero(~np.isnan(stack[..., 0]))
    counts = np.bincount(rows, minlength=stack.shape[1])
    means = stack[members, rows, 0]
    mean, between = mixture_moments(1 / counts[rows], means, np.zeros(len(rows)), rows, len(counts))
    mean[counts == 0] = between[counts == 0] = np.nan
    return np.column_stack([mean, _mean(stack[..., 1]) + between]), np.sqrt(between)


def _mean(stack: Floats) -> Floats:
    """Over the members that have an answer; NaN where none has."""
    has_answer = ~np.isnan(stack)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(has_answer, stack, 0).sum(axis=0) / has_answer.sum(axis=0))


class Manifest(NamedTuple):
    """`records` has one entry for each file if the members vote, and none if they average."""

    about: Sequence[str]
    files: Sequence[str]
    records: Sequence[ErrorRecord]


def member_name(text: str) -> str:
    """Named by content, so that writing a new ensemble never touches a member of the old one."""
    return f"member-{hashlib.sha256(text.encode('utf-8')).hexdigest()[:12]}.gbn"


def require_writable(path: str) -> Sequence[str]:
    """Refuse a place that holds something else. Returns the files that its manifest lists."""
    folder = os.path.dirname(path)
    if os.path.lexists(folder) and not os.path.isdir(folder):
        hint = "an ensemble is a folder; give the output another name"
        raise GbnError(f"{folder} is a file", hint=hint)
    if not os.path.lexists(path):
        return ()
    try:
        return read_manifest(path).files
    except GbnError:
        hint = "move it away, or write to another folder"
        raise GbnError(f"{path} is not a manifest that can be replaced", hint=hint) from None


def write_ensemble(
    path: str, about: Sequence[str], texts: Sequence[str], records: Sequence[ErrorRecord]
) -> None:
    """The folder holds the whole old ensemble until the new manifest, at `path`, is in place."""
    folder, earlier = os.path.dirname(path), require_writable(path)
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        hint = "check that its parent folder is writable"
        raise GbnError(f"cannot make the folder {folder}: {error.strerror}", hint=hint) from None
    files = [_write_member(folder, text) for text in texts]
    write_text(path, _spelt(Manifest(about, files, records)))
    for name in set(earlier) - set(files):
        with suppress(OSError, GbnError):
            old = os.path.join(folder, name)
            if member_name(_text_of(old)) == name:  # so it is ours, and nobody has edited it
                os.unlink(old)


def _write_member(folder: str, text: str) -> str:
    """A file of that name that someone has edited is left alone."""
    name = member_name(text)
    while os.path.lexists(path := os.path.join(folder, name)):
        with suppress(GbnError):
            if _text_of(path) == text:
                return name
        name = name.removesuffix(".gbn") + "-new.gbn"
    write_text(path, text)
    return name


def _text_of(path: str) -> str:
    return decode(Folder().read(path), path).text.replace("\r\n", "\n")


def _spelt(manifest: Manifest) -> str:
    members: list[dict[str, Any]] = [{"file": name} for name in manifest.files]
    for member, record in zip(members, manifest.records, strict=False):
        member["errors"] = {name: counts.tolist() for name, counts in record.items()}
    content = {
        "format": FORMAT,
        "version": VERSION,
        "about": list(manifest.about),
        "combine": "vote" if manifest.records else "average",
        "members": members,
    }
    text = json.dumps(content, indent=2, ensure_ascii=False)
    one_line = re.sub(r"\[\n[][\d\s,]+\]", lambda table: json.dumps(json.loads(table[0])), text)
    return one_line + "\n"


def read_manifest(path: str) -> Manifest:
    source = decode(Folder().read(path), path)
    content = _parsed(source)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise _mistake(path, f'it lacks "format": "{FORMAT}"')
    if content.get("version") != VERSION:
        raise GbnError(
            f"{path} has format version {content.get('version')!r}; this gbnc reads {VERSION}",
            hint="upgrade gbndsl, or learn the ensemble again",
        )
    members, about = content.get("members"), content.get("about", [])
    if not isinstance(members, list) or not 0 < len(members) <= limits.ENSEMBLE_MEMBERS:
        raise _mistake(path, f'"members" must list from 1 to {limits.ENSEMBLE_MEMBERS:,} members')
    if not all(isinstance(each, dict) and isinstance(each.get("file"), str) for each in members):
        raise _mistake(path, 'every member needs a "file"')
    if content.get("combine") not in ("average", "vote"):
        raise _mistake(path, '"combine" must be "average" or "vote"')
    records = [_record(path, each) for each in members] if content["combine"] == "vote" else []
    lines = list(map(str, about)) if isinstance(about, list) else [str(about)]
    return Manifest(lines, [each["file"] for each in members], records)


def require_records(path: str, manifest: Manifest, model: Model) -> None:
    """Every voter needs a table for each discrete node, with a row and column for each state."""
    for file, record in zip(manifest.files, manifest.records, strict=False):
        for name, size in zip(model.names, model.cardinalities.tolist(), strict=True):
            if size and (name not in record or record[name].shape != (size, size)):
                problem = f"{quote(file)} needs {size} by {size} errors for {spell(name)}"
                raise _mistake(path, problem)


def _parsed(source: SourceText) -> Any:
    try:
        return json.loads(source.text)
    except json.JSONDecodeError as error:
        span = Span(source, error.pos, min(error.pos + 1, len(source.text)))
        raise GbnError(f"this is not JSON: {error.msg.lower()}", span, _HINT) from None
    except (ValueError, RecursionError):
        raise _mistake(source.path, "it is nested too deeply, or a number is too long") from None


def _record(path: str, member: dict[str, Any]) -> ErrorRecord:
    with suppress(KeyError, AttributeError, ValueError):
        record = {normalise(name): np.array(rows) for name, rows in member["errors"].items()}
        if all(counts.dtype.kind == "i" and (counts >= 0).all() for counts in record.values()):
            return record
    raise _mistake(path, f'to vote, {quote(member["file"])} needs tables of counts as "errors"')


def _mistake(path: str, problem: str) -> GbnError:
    return GbnError(f"{path} is not a valid manifest: {problem}", hint=_HINT)
