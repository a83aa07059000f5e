"""The `afford` command."""

import argparse
import ast
import contextlib
import io
import json
import re
import sys
from collections import Counter, deque
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import pydantic
from tqdm import tqdm

import afford_lib as al
from afford_lib.errors import AffordError, InputError
from afford_lib.storage.privacy import redact

_NUMBER = re.compile(r"-?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?")
_KEYWORDS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a file name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(options.run(options) or 0)
    except (AffordError, pydantic.ValidationError, OSError) as error:
        print(redact(f"afford: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """name=value may stand before, between or after the options."""
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    if strays := [word for word in rest if "values" not in options or not re.match(r"\w+=", word)]:
        parser.error(f"unrecognized arguments: {redact(' '.join(strays))}")
    if rest:
        options.values += rest
    return options


def parse_values(pairs: Sequence[str], texts: Collection[str] = ()) -> dict[str, Any]:
    """name=value. Only what is plainly a number, a keyword or a list is one; the rest is text.

    For the names in `texts`, a number is text too.
    """
    values = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"Write name=value, not {pair!r}.")
        if name in values:
            raise InputError(f"{name} is given twice.")
        if _NUMBER.fullmatch(text):
            values[name] = text if name in texts else ast.literal_eval(text)
        elif text.startswith(("[", "{")) or re.fullmatch(r"""(["']).*\1|\(.*,.*\)""", text):
            values[name] = _literal(name, text)
        else:
            values[name] = _KEYWORDS.get(text, text)
    return values


def _literal(name: str, text: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(text)
    with contextlib.suppress(ValueError, SyntaxError):
        nodes = (n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Constant))
        numbers = (ast.get_source_segment(text, n) for n in nodes if type(n.value) in (int, float))
        if all(_NUMBER.fullmatch(str(number)) for number in numbers):
            return ast.literal_eval(text)
    if re.match(r"\{\w+\}", text):  # a prompt that opens with {instruction}
        return text
    raise InputError(f'Quote the texts in a list: {name}=\'["a", "b"]\'.')


def _parameters(options: argparse.Namespace) -> dict[str, Any]:
    from afford_lib.experiments.notebooks import Notebook

    defaults = Notebook.read(options.notebook).defaults
    return parse_values(options.values, [n for n in defaults if isinstance(defaults[n], str)])


def _model(options: argparse.Namespace) -> Any:
    return al.WorldAfford(al.Settings(**parse_values(options.values)))


def _predict(options: argparse.Namespace) -> bool:
    if Path(options.photo).expanduser().is_dir():
        return _predict_folder(options, Path(options.photo).expanduser())
    result = _model(options).predict(options.photo, options.instruction)
    print(result)
    if options.out:
        print(f"Saved in {redact(result.save(options.out, overwrite=options.overwrite))}")
    return False


def _predict_folder(options: argparse.Namespace, folder: Path) -> bool:
    """Whether any photo was unreadable. Each result's folder is named as its photo, suffix too."""
    statuses = Counter[str]()

    def handle(result: Any) -> Any:
        name = result.source.relative_to(folder)
        statuses[result.status] += 1
        tqdm.write(f"{name}: {redact(str(result))}")
        if options.out and not result.error:
            result.save(Path(options.out, name), overwrite=options.overwrite)
        return result

    photos = al.list_photos(folder)
    if (
        options.out
        and (out := Path(options.out).expanduser().resolve()) not in folder.resolve().parents
    ):
        photos = [path for path in photos if out not in path.resolve().parents]
    if not photos:
        raise InputError(f"There are no photos in {folder}{', outside --out' * bool(options.out)}.")
    results = map(handle, _model(options).predict_many(photos, options.instruction))
    if options.out:
        al.export_coco(
            results, Path(options.out, "coco.json"), root=folder, overwrite=options.overwrite
        )
        print(f"Saved in {redact(options.out)}")
    else:
        deque(results, maxlen=0)
    print(", ".join(f"{count} {status}" for status, count in statuses.items()))
    return "unreadable" in statuses


def _evaluate(options: argparse.Namespace) -> None:
    dataset = al.load_dataset(options.dataset)
    if options.wording is not None:
        dataset = dataset.reworded(options.wording)
    if options.unseen_in:
        seen = {w for s in al.load_dataset(options.unseen_in) for w in (s.instruction, *s.wordings)}
        dataset = dataset.where(sample.instruction not in seen for sample in dataset)
    scores = al.evaluate(options.maps or _model(options), dataset, given=options.given)
    print(al.summarize(scores).round(3).to_string())
    print(al.save_run(scores, options.name or dataset.name, options.results))


def _datasets(options: argparse.Namespace) -> tuple[list[str], dict[str, Any]]:
    """The datasets that follow the first, and the name=value pairs."""
    others = [word for word in options.values if not re.match(r"\w+=", word)]
    return others, parse_values([word for word in options.values if word not in others])


def _kinds(options: argparse.Namespace) -> None:
    dataset, (others, recipe) = al.load_dataset(options.dataset), _datasets(options)
    scores = al.studies.cross_validate_kinds(
        dataset, also=others, results=options.results, **recipe
    )
    print(al.summarize(scores).round(3).to_string())
    print(al.save_run(scores, "unseen kinds", options.results))


def _train(options: argparse.Namespace) -> None:
    others, changes = _datasets(options)
    run = al.train([options.dataset, *others], options.recipe, results=options.results, **changes)
    if len(run.scores):
        by_kind = "kind" if "kind" in run.scores else None
        print(al.summarize(run.scores, by_kind).round(3).to_string())
    print(run)


def _vectors(options: argparse.Namespace) -> None:
    from afford_lib.training.vectors import ship_vectors

    print("Wrote", *redact(ship_vectors()))


def _execute(options: argparse.Namespace) -> None:
    from afford_lib.experiments.execution import execute

    execute(options.notebook, options.output, _parameters(options))
    print(f"Wrote {redact(options.output)}")


def _sweep(options: argparse.Namespace) -> bool:
    slurm = None if options.slurm is None else parse_values(options.slurm)
    grid = _parameters(options)
    table = al.sweep(
        options.notebook, grid, results=options.results, jobs=options.jobs, slurm=slurm
    )
    print(redact(table.drop(columns="error").to_string(index=False)))
    return bool((table["status"] == "failed").any())


def _report(options: argparse.Namespace) -> None:
    print(f"Wrote {redact(al.export_html(options.source, options.out))}")


def _benchmark(options: argparse.Namespace) -> None:
    from afford_lib.experiments import benchmark

    measure = getattr(benchmark, options.what)
    table = measure(options.data, options.count, parse_values(options.values))
    print(table.round(3).to_string())
    if options.out:
        al.export_table(table, options.out)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("afford", description=al.__doc__)
    commands = parser.add_subparsers(required=True, metavar="command")

    def add(run: Any, summary: str, *positional: str, values: str = "") -> argparse.ArgumentParser:
        command = commands.add_parser(run.__name__[1:], help=summary, description=summary)
        command.set_defaults(run=run)
        for name in positional:
            command.add_argument(name)
        if values:
            command.add_argument("values", nargs="*", metavar="name=value", help=values)
        if run in (_evaluate, _kinds, _train, _sweep):
            command.add_argument("--results", default="results")
        return command

    command = add(
        _predict,
        "answer one instruction on a photo, or on a folder of them",
        "photo",
        "instruction",
        values="settings",
    )
    command.add_argument("--out", help="a folder for the overlays, masks, maps and JSON")
    command.add_argument("--overwrite", action="store_true", help="replace earlier results there")

    command = add(_evaluate, "score a dataset and save the run", "dataset", values="settings")
    command.add_argument("--given", help="instruction, action, plan, selection or mask")
    command.add_argument("--maps", help="score this folder of maps instead of a model")
    command.add_argument("--wording", type=int, help="use InstructPart's n-th wording, from 0")
    command.add_argument("--unseen-in", help="keep only the wordings that this dataset lacks")
    command.add_argument("--name", help="of the run")

    command = add(
        _train, "train a head", "dataset", values="more datasets, and changes to the recipe"
    )
    command.add_argument(
        "--recipe", help="worldafford, locate, finetune, head, grounder or reasoner"
    )

    command = add(
        _kinds,
        "cross-validate the head on unseen kinds of object",
        "dataset",
        values="more datasets to train on, and changes to the recipe",
    )
    add(_vectors, "encode the vocabulary's texts ahead, into the package")

    add(_execute, "execute a notebook", "notebook", "output", values="its parameters")

    command = add(_sweep, "execute a notebook over a grid", "notebook", values="beta=[0.88,1]")
    command.add_argument("--jobs", type=int, default=1)
    command.add_argument("--slurm", nargs="*", metavar="name=value", help="submitit's parameters")

    command = add(_report, "make one HTML page of a notebook or a sweep", "source")
    command.add_argument("--out")

    command = add(_benchmark, "measure speed or memory")
    command.add_argument("what", choices=["speed", "waits", "memory", "epoch", "scale"])
    command.add_argument(
        "data", help="a folder of photos; for waits, a dataset; for epoch, one with trainset/"
    )
    command.add_argument(
        "values", nargs="*", metavar="name=value", help="settings, or the recipe's"
    )
    command.add_argument("--count", type=int, help="photos; for epoch, samples; for scale, files")
    command.add_argument("--out", help="export the table under this name")
    return parser
