#!/usr/bin/env bash
# Rebuild the shipped models from renders alone, working in the folder given.
# Every step resumes, so run it again after an interruption.
set -euo pipefail
scripts=$(realpath "$(dirname "$0")")
mkdir -p "${1:?usage: build_models.sh FOLDER}"
cd "$1"

python "$scripts/paper_fruit.py" cad
round_fruit=(--category cad/apple --category cad/lime --recipe robot)
small_camera=(--camera realsense-d435-240p)
drafts=("${small_camera[@]}" --quality draft)

plantpose generate --preset banana --recipe mixed --crops --scenes 850 --views 5 --seed 1 --out crops
plantpose generate --preset banana --recipe mixed "${small_camera[@]}" --scenes 40 --seed 2 --out frames
plantpose generate --preset lemon --preset pear --preset apple --preset lime --preset tomato \
  --recipe mixed "${drafts[@]}" --scenes 70 --seed 3 --out others
plantpose generate --preset banana --recipe mixed "${drafts[@]}" --scenes 308 --seed 4 --out drafts
plantpose generate --preset banana --recipe wild --crops --scenes 330 --views 7 --seed 5 --out wild-crops
plantpose generate --preset banana --recipe wild "${drafts[@]}" --scenes 70 --seed 6 --out wild-frames
plantpose generate "${round_fruit[@]}" "${drafts[@]}" --scenes 110 --views 4 --seed 7 --out round-frames
plantpose generate "${round_fruit[@]}" --crops --scenes 170 --views 5 --seed 8 --out round-crops
plantpose generate --preset banana --recipe mixed --crops --scenes 200 --views 7 --seed 11 --out more-crops

train() { plantpose train --batch-size 16 "$@"; }

# The banana. The first stage only serves as a start for the round fruit.
train crops others --category banana --steps 9714 --out first-banana
# This one needs a GPU.
plantpose train more-crops wild-crops others --category banana --sketches 0.95 --batch-size 256 \
  --steps 38254 --out banana

# The detector.
train drafts frames others crops --method detector --category banana --steps 3200 --out first-detector
train drafts frames others wild-frames round-frames wild-crops --method detector --category banana \
  --category apple --category lime --start-from first-detector --steps 2905 --out detector

# The apple and the lime.
train round-crops round-frames --start-from first-banana --steps 1089 --out first-round
train round-crops round-frames --start-from first-round --learning-rate 0.002 \
  --steps 1900 --out apple-lime

# The baselines of benchmarks/depth.py. DenseFusion trains for as long as first-round, and DOPE for
# as long as both stages of apple-lime.
train round-crops round-frames --method densefusion --start-from first-banana --steps 981 --out densefusion
train round-crops round-frames --method dope --start-from detector --learning-rate 0.003 \
  --steps 2933 --out dope

python "$scripts/ship_models.py" banana=banana apple-lime=apple-lime detector=detector
