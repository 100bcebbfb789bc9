# The paper's ImageNet-LT settings. Not measured.
# Unlike in the paper, images are squashed to 224 pixels before cropping and for testing.
base: pascl
backbone: resnet50
small_stem: false
image_size: 224
normalize: true
epochs: 100
optimizer: sgd
lr: 0.1
weight_decay: 5.0e-5
schedule: step
crop: zoom
min_crop: 0.2
aux_epochs: 3
aux_lr: 0.01
aux_weight_decay: 5.0e-5
