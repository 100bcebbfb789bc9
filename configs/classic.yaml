# A frozen backbone with the values that the papers use. The recipes that train a backbone build on it.
steps: 600
lr: 1.0e-3
aux_steps: 100
score: fused
tau: 1
outlier_weight: 0.5
skip_padding: false
