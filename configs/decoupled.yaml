# Plain training on instance-sampled batches, then a re-balanced classifier (Kang et al., ICLR 2020).
loss: ce
contrastive: none
classifier: crt
