# The whole backbone trains. For a GPU, and for images unlike web photos.
base: classic
tuned_blocks: all
steps: 1000
batch_size: 96
backbone_lr: 2.0e-5
warmup: 0.1
sampler: fourth-root
clip_norm: 1
head_scale: 25
feature_noise: 0
aux_lr: 1.0e-4
discriminant: false
