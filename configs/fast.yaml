# A frozen DINOv2-S with a trained neck: minutes on any CPU. Its values are the defaults in ltood/config.py.
