# The last blocks train, at half the resolution. Fine-tuning for a CPU.
base: finetune
tuned_blocks: 8
image_size: 112
steps: 700
batch_size: 64
backbone_lr: 5.0e-5
min_crop: 0.7
jitter: 0
holdout: 0.05
