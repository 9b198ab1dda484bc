#!/usr/bin/env bash
# Rebuild the shipped models in FOLDER, from renders and the real photos in PHOTOS (see the model
# card). Every step resumes, so run it again after an interruption. With a GPU it trains for longer,
# and also trains the banana. Without one, the banana's shipped networks stay.
set -euo pipefail
scripts=$(realpath "$(dirname "$0")")
usage="usage: build_models.sh FOLDER PHOTOS"
photos=$(realpath "${2:?$usage}")
mkdir -p "${1:?$usage}"
cd "$1"
ln -sfn "$photos" photos
cp "$scripts"/recipes/*.toml .

round_fruit=(--preset apple --preset lime --preset lemon --preset orange --preset pear
  --preset strawberry --preset tomato)
drafts=(--camera realsense-d435-240p --quality draft)
plantpose generate "${round_fruit[@]}" --recipe round.toml --crops --scenes 60 --views 4 --seed 24 \
  --out round-crops
plantpose generate --preset banana "${round_fruit[@]}" --recipe tables.toml "${drafts[@]}" \
  --scenes 70 --views 4 --seed 21 --out tables
plantpose generate --preset banana --recipe hand "${drafts[@]}" --scenes 40 --views 5 --seed 22 \
  --out hands
plantpose generate --preset tomato --preset strawberry --recipe vine "${drafts[@]}" --scenes 30 \
  --views 5 --seed 23 --out vines
plantpose generate --preset apple --preset pear --preset orange --preset lemon --recipe canopy \
  "${drafts[@]}" --scenes 16 --views 6 --seed 25 --out canopies
plantpose generate --preset banana --recipe single.toml --crops --scenes 50 --views 2 --seed 26 \
  --out single-bananas
plantpose generate --preset banana "${drafts[@]}" --scenes 100 --views 3 --seed 27 --out clutter
python "$scripts/cut_out_renders.py" pasted single-bananas

[ -e bins.json ] || python "$scripts/label_bins.py" photos/shop bins.json
[ -e masks.json ] || python "$scripts/label_masks.py" masks.json \
  photos/{orchard-apples,orchard-pears,greenhouse-tomatoes}/annotations.json
[ -e turntables/annotations.json ] || python "$scripts/label_turntables.py" photos turntables
[ -e recoloured/vines/annotations.json ] || python "$scripts/recolour_photos.py" photos recoloured
# Heaps of vegetables would teach the detector to pass over every bin. The classifier rejects those.
mkdir -p no-fruit
ln -sf "$photos"/shop/no-fruit/{Arla,Garant,Oatly}* no-fruit/

shipped=(round=round detector=detector classifier=classifier)
round_budget=(--batch-size 32 --steps 20000)
detector_budget=(--batch-size 24 --steps 45000)
if python -c "import sys, torch; sys.exit(not torch.cuda.is_available())"; then
  round_budget=(--batch-size 256 --minutes 12)
  detector_budget=(--batch-size 96 --minutes 8)
  plantpose generate --preset banana --recipe mixed --crops --scenes 200 --views 7 --seed 11 \
    --out banana-crops
  plantpose generate --preset banana --recipe wild --crops --scenes 330 --views 7 --seed 5 \
    --out wild-crops
  plantpose train banana-crops wild-crops tables --category banana --sketches 0.95 \
    --batch-size 256 --steps 38254 --out banana
  plantpose generate --preset banana --recipe mixed "${drafts[@]}" --scenes 350 --seed 4 --out frames
  plantpose generate --preset banana --recipe wild "${drafts[@]}" --scenes 70 --seed 6 \
    --out wild-frames
  plantpose train frames wild-frames tables banana-crops wild-crops --method detector \
    --category banana --batch-size 16 --steps 6100 --out banana-detector
  shipped+=(banana=banana banana-detector=banana-detector)
fi

plantpose train round-crops turntables masks.json bins.json --method round --start-from banana \
  --sketches 0.72 "${round_budget[@]}" --out round
plantpose train tables hands vines canopies pasted bins.json no-fruit recoloured/{trees,vines} \
  photos/{cut-outs,foliage,greenhouse-tomatoes,orchard-apples,orchard-pears} --method detector \
  --sketches 0.09 --learning-rate 0.002 "${detector_budget[@]}" --out detector
[ -e classifier/model.json ] ||
  python "$scripts/train_classifier.py" classifier detector photos bins.json recoloured \
    tables round-crops hands vines canopies pasted clutter

python "$scripts/ship_models.py" "${shipped[@]}"
