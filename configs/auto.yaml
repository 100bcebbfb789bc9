# Tunes the backbone briefly, keeps that if it pays on held-out images, and then trains as `fast` does.
search: [tuned_blocks, image_size, flip, turn, tuning_steps]
tuned_blocks: 9
tuning_steps: 360
backbone_lr: 7.0e-5
layer_decay: 0.9
holdout: 0.25
min_crop: 0.65
flip: false
tilt: 9
brightness: 0.15
jitter: 0
score: blend
