# Inspired by Zhang et al., Pattern Recognition 133, 2023; not a reproduction.
# The prior gap is closed after training. Self-supervision, smaller batches and more epochs address the features.
base: scratch
loss: ce
contrastive: none
rotation_weight: 1
batch_size: 64
epochs: 400
classifier: prior-calibrated
