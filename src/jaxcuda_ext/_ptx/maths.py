"""How PTX that is compiled for derivatives names the functions of CUDA's maths library."""

# Such PTX has `call (%f2), __jx_maths_sinf, (%f1);`, with no declaration of the function.
MATHS_PREFIX = "__jx_maths_"
