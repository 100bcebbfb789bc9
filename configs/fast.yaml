# A frozen DINOv2-S with a trained neck: minutes on any CPU. Other values are the defaults in ltood/config.py.
steps: 300
lr: 2.0e-3
aux_steps: 50
score: plda
# Stage 1 corrects half of the class prior and stage 2 the rest, which detects unknown images better.
tau: 0.5
# These features already tell outliers apart. More exposure only makes rare classes look like them.
outlier_weight: 0.05
