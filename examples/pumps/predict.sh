#!/bin/sh
# A spreadsheet, as it was saved, through to predictions: `sh examples/pumps/predict.sh`.
# It needs `pip install ".[tables]"`. The file has a title, semicolons, decimal commas and gaps.
set -e
here=$(dirname "$0")
spikewright train "$here/inspections.csv" --target Condition --ignore Pump --out runs/pumps
spikewright predict runs/pumps "$here/this-week.csv" --keep Pump --probabilities
