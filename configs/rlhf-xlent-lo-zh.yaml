# The low-resource RLHF paper on XLEnt, Lao to Chinese: 12,000 pairs for train, 959 for dev and 1,000 for test.
# docs/preferences.md makes these splits, and runs the paper's three arms from one SFT model.
model: google/mt5-base
languages: {source: lo, target: zh}
data:
  train: data/xlent-lo-zh/train.jsonl
  dev: data/xlent-lo-zh/dev.jsonl
  test: data/xlent-lo-zh/test.jsonl
  max_tokens: 100
output: runs/xlent-lo-zh
stages: [sft, preferences, reward_model, ppo]
search: {candidates: 2, length_penalty: 0.7}

sft:
  epochs: 10
  learning_rate: 5.0e-4
  warmup_steps: 4000
  schedule: inverse_sqrt
  label_smoothing: 0
  batch_tokens: 400  # about the paper's four sentence pairs

# The paper gives neither its budget nor its refiner. This one is served on your own machine, as by `vllm serve`.
preferences:
  sources: 2000
  llm: {model: Qwen/Qwen2.5-7B-Instruct, endpoint: "http://127.0.0.1:8000/v1"}
  ranked_by: people

# This encoder reads both languages. The paper's, google-bert/bert-base-chinese, cannot read the source, and so cannot
# learn what is faithful: docs/preferences.md runs the paper's arms with it.
reward_model:
  encoder: FacebookAI/xlm-roberta-base

# The paper gives no values for PPO, so these are cautious ones.
ppo:
  epochs: 1
  batch_sources: 32
  baseline: critic
  samples: 4
  learning_rate: 2.0e-5
  pretrain_weight: 0.1
