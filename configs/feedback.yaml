# Teaches t5-small a house style from 60 model-written preferences: see docs/tutorial.md.
model: google-t5/t5-small
languages: {source: en, target: de}
data: {train: rlmt/sample/sentences.en}
preferences: {files: rlmt/sample/preferences.jsonl, sources: 0}
stages: [preferences, reward_model, ppo]
output: runs/feedback
