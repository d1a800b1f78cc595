#!/bin/sh
# Writes the example sets, here or into the folder given. A test holds them to these commands.
set -e
cd "${1:-$(dirname "$0")}"
refmodel gen-vectors --net prewitt --set 'input.shape=[1,8,8]' --out prewitt
refmodel gen-vectors --layer fc3 --lanes 4 --format coe --out lenet5-fc3
refmodel gen-vectors --net lenet5-tanh --set 'input.shape=[1,9,9]' --layer conv1:pool1 \
  --set conv1.accumulator.bits=17 --loop-order j,i,depth,height,width \
  --stimulus random --cases 2 --seed 1 --layout hwc --format dec --out tanh-saturating
