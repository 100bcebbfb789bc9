# Plain training on instance-sampled batches, then a re-balanced classifier (Kang et al., ICLR 2020).
base: classic
loss: ce
contrastive: none
classifier: crt
