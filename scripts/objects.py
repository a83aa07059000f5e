"""The grounder on Rooms/tune: objects matched one to one, instances picked, and reliability.

python scripts/objects.py [RUN], where RUN is a grounder that held some names out of its training.
"""

import sys

import pandas as pd

import afford_lib as al

model = al.WorldAfford()
scores = {"objects": al.studies.score_objects(model, "Rooms/tune")}
tables = [al.studies.object_table(scores["objects"])]
for run in sys.argv[1:2]:
    scores["held out"] = al.studies.score_objects(model.with_settings(grounder=run), "Rooms/tune")
    is_held = scores["objects"]["in_training"] & ~scores["held out"]["in_training"]
    for name, title in (("objects", "trained on"), ("held out", "held out")):
        row = al.studies.object_table(scores[name][is_held]).loc[["all"]]
        tables.append(row.set_axis([f"a fifth of the names, {title}"]))
scores["picks"] = picks = al.studies.score_instances(model, "Rooms/tune")
by_word = {"picking one instance": picks} | dict(list(picks.groupby("word")))
picked = al.results_table(by_word, ["right"]).assign(objects=list(map(len, by_word.values())))
table = pd.concat([pd.concat(tables).round(3), picked])
al.studies.save_study("results/objects", scores, table)
print(table.to_string())

regions = {name: al.studies.score_regions(model, name) for name in ("Rooms/tune", "Scenes/tune")}
al.plots.reliability(regions).savefig("docs/images/reliability.png")
