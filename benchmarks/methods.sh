#!/usr/bin/env bash
# Our method against the paper's, and the paper's ablations, on the unseen scans. It needs a GPU.
#
#     benchmarks/methods.sh DATA FOLDER
#
# All runs train at once for the same time, so each gets the same share of the GPU. The three small
# datasets only name the fruit and the recipe that the sketches follow.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
data=$(realpath "${1:?usage: methods.sh DATA FOLDER}")
mkdir -p "${2:?usage: methods.sh DATA FOLDER}"
cd "$2"

printf 'format_version = 1\nfruit = { ripeness = [0.4, 0.4] }\n' >one-skin.toml
small_dataset() {
  plantpose generate --preset banana --crops --scenes 3 --views 4 --seed 20 "$@"
}
small_dataset --out plain
small_dataset --no-correction --out uncorrected
small_dataset --recipe one-skin.toml --out one-skin

train() {
  plantpose train --backbone mobilenetv3_large_100.ra_in1k --side 128 --sketches 1 \
    --batch-size 128 --minutes 4 "$@" &
}
for dataset in plain uncorrected one-skin; do
  for method in dense plantpose; do
    train "$dataset" --method "$method" --out "models/$method-$dataset"
  done
done
train plain --method plantpose --learning-rate 0.004 --out models/plantpose-faster
wait

for model in models/*; do
  echo "$model"
  python "$here/accuracy.py" scans "$data" --out scans --boxes --model "$model"
done
