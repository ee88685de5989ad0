# The default recipe with reference-based COMET as the reward, and in the report. Set COMET up first: `make comet`.
# Never run with the published model.
model: google-t5/t5-small
languages: {source: en, target: de}
data: {train: [wmt15, wmt16], dev: wmt13, test: [wmt14/full, wmt17]}
output: runs/comet-simcl
stages: [simcl]
comet: Unbabel/wmt22-comet-da
simcl: {reward: comet}
