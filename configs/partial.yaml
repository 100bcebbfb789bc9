# The last blocks train, at half the resolution. Fine-tuning for a CPU.
base: finetune
tuned_blocks: 4
image_size: 112
steps: 800
batch_size: 64
backbone_lr: 1.0e-4
min_crop: 0.8
jitter: 0
holdout: 0.07
