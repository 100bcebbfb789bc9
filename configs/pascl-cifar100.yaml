# The paper's CIFAR-100-LT settings. Not measured.
base: pascl
contrastive_weight: 0.02
temperature: 0.2
