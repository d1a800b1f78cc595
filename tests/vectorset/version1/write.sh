#!/bin/sh
# How release 0.1.0 wrote these sets. They stand for users' sets, so no later version rewrites them.
set -e
write() { name=$1; shift; refmodel gen-vectors --out "$name" --cases 2 --stimulus random "$@"; }
write window-hex --net networks/window.toml --layout loop --lanes 3 --weight-layout hwio --trace
write window-ihex --net networks/window.toml --layer conv1 --format ihex --lanes 2 --lane-order high
write window-c --net networks/window.toml --layer pool1 --format c --no-check
write window-raw --net networks/window.toml --layer pool1 --format raw --first-case 5 --seed 3
write quantised-coe --net networks/quantised.toml --format coe --layout hwc --lanes 2 --weight-lanes 4
write quantised-mif --net networks/quantised.toml --layer conv1 --format mif \
  --layout 'height,width,channel%4' --weight-layout 'depth,channel,i,j%4' --lanes 4
write quantised-bin --net networks/quantised.toml --layer add1 --format bin
write floats-npy --net networks/floats.toml --format npy
write elementwise-dec --net networks/elementwise.toml --format dec
write wide-real --net networks/wide.toml --format real
