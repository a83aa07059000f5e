"""The default's accuracy, as docs/results.md reports it: python scripts/accuracy.py tune|test.

The datasets are looked for under $AFFORD_DATA. Further arguments are settings, as name=value.
"""

import sys

import pandas as pd

import afford_lib as al
from afford_lib.cli import parse_values

MEASURES = [
    *("hit", "iou", "kld", "giou", "ciou", "p50", "absent_accuracy", "false_not_found"),
    *("first", "in_three", "right"),
]


def on_photos(model: al.WorldAfford, split: str) -> dict[str, pd.DataFrame]:
    scores = {}
    for name in (f"Rooms/{split}", f"Scenes/{split}"):
        scores[f"{name}, given the objects"] = al.evaluate(model, name, given="plan")
        scores[name] = al.evaluate(model, name)
    scores[f"Doors/{split}"] = al.evaluate(model, f"Doors/{split}")
    if split == "test":  # InstructPart has no tuning split
        parts = al.load_dataset("InstructPart/test")
        seen = {
            text for sample in al.load_dataset("InstructPart/train") for text in sample.wordings
        }
        scores[parts.name] = table = al.evaluate(model, parts)
        scores[f"{parts.name}, wordings never seen"] = table[~table["instruction"].isin(seen)]
        scores[f"{parts.name}, given object and part"] = al.evaluate(model, parts, given="plan")
    return scores


def on_sentences(model: al.WorldAfford, split: str) -> dict[str, pd.DataFrame]:
    checks = al.studies.check_plans(model, f"data/corpus/check-{split}.csv")
    by_kind = {f"check-{split}: {kind}": rows for kind, rows in checks.groupby("kind")}
    return {f"Wishes/{split}": al.studies.check_plans(model, f"Wishes/{split}.csv"), **by_kind}


def main(split: str, *changes: str) -> None:
    model = al.WorldAfford(al.Settings(**parse_values(changes)))
    scores = on_photos(model, split) | on_sentences(model, split)
    table = al.results_table(scores, MEASURES).assign(samples=list(map(len, scores.values())))
    # Other people's sentences are theirs to publish, so only the scores are kept.
    kept = {name: rows.drop(columns=["instruction", "plan"]) for name, rows in scores.items()}
    al.studies.save_study(f"results/{split}", kept, table)
    print(table.to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
