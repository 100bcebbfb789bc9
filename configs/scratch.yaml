# ResNet-18 for small images, from random weights: nothing is downloaded.
base: classic
backbone: resnet18
weights: random
small_stem: true
image_size: 32
tuned_blocks: all
epochs: 200
batch_size: 128
lr: 2.0e-3
warmup: 0.05
feature_noise: 0
crop: shift
jitter: 0.4
greyscale: 0.2
cutout: 0.4
holdout: 0.05
discriminant: false
