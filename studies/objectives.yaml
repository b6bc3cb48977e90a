# Three objectives at two learning rates, with each batch of rollouts used four times so that their clips can act.
#   washout run --params studies/objectives.yaml
arms:
  A0: {}
  A1: {policy_weight: 1.0}

task:
  # DAPO masks rollouts that are cut off, so answers need room to end.
  max_new_tokens: 24

train:
  objective: [dr_grpo, dapo, gspo]
  learning_rate: [3.0e-4, 1.0e-3]
  num_iterations: 4
  steps: 16
  monitor_every: 4
