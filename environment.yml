# conda env create -f environment.yml && conda activate minductor
name: minductor
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pytorch-cpu>=2.13,<2.15
  - numba>=0.63
  - numpy
  - sympy
  - jupyterlab
  - matplotlib-base
  - hypothesis
  - nbclient
  - psutil
  - pytest
  - pytest-xdist
  - transformers>=5
  - pip
  - pip:
      - triton==3.8.0; sys_platform == "linux"
      - --editable .[book,test]
