"""The FAISS index, the OOD scores and their calibration."""
