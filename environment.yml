# conda env create -f environment.yml, from the root of the checkout
name: afford
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - -e .[lab]
