# Finds the CUDA toolkit and compiles kernels/cuda. Without nvcc the program is CPU-only.

NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard $(CUDA_HOME)/bin/nvcc /usr/local/cuda/bin/nvcc))

CUDA_LEFT_OUT := src/engine/cuda/%
