# A frozen DINOv2-S with a trained neck: minutes on any CPU.
# These are the defaults in ltood/config.py, so there is nothing to change.
