CUDA_HOME ?= /usr/local/cuda
NVCC_GENCODE ?= -gencode=arch=compute_35,code=sm_35

demo: demo.cu
	$(CUDA_HOME)/bin/nvcc $(NVCC_GENCODE) -Wall -Wl,--no-as-needed -I$(NCCL_HOME)/include \
	    -L$(NCCL_HOME)/lib -o $@ $< -lnccl
