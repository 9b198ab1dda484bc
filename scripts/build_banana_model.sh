#!/usr/bin/env bash
# Rebuild the shipped banana model from renders alone, working in the folder given.
# Every step resumes, so run it again after an interruption.
set -euo pipefail
work=${1:?usage: build_banana_model.sh FOLDER}
shipped=$(dirname "$0")/../plantpose_addon/presets/models/banana

frames=(--recipe mixed --camera realsense-d435-240p)
plantpose generate --preset banana --recipe mixed --crops --scenes 850 --views 5 --seed 1 --out "$work/crops"
plantpose generate --preset banana "${frames[@]}" --scenes 40 --seed 2 --out "$work/frames"
plantpose generate --preset banana "${frames[@]}" --quality draft --scenes 308 --seed 4 --out "$work/drafts"
plantpose generate --preset lemon --preset pear --preset apple --preset lime --preset tomato \
  "${frames[@]}" --quality draft --scenes 70 --seed 3 --out "$work/others"

plantpose train "$work"/{crops,others} --category banana --batch-size 16 --steps 9714 --out "$work/dense"
plantpose train "$work"/{drafts,frames,others,crops} --category banana --method detector \
  --batch-size 16 --steps 3200 --out "$work/detector"

mkdir -p "$shipped/detector"
cp -r "$work"/dense/{model.json,network.onnx,categories} "$shipped"
cp "$work"/detector/{model.json,network.onnx} "$shipped/detector"
