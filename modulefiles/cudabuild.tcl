#%Module1.0
# For Environment Modules. `cudabuild modulefile --format tcl` prints this with the real prefix.
set prefix /opt/cudabuild

proc ModulesHelp {} { puts stderr "Put cudabuild in front of a build command: cudabuild pip install flash-attn" }
module-whatis "Build CUDA extensions from the loaded modules"

# Not $prefix/bin, which also holds a python, a pip and a ninja.
prepend-path PATH $prefix/share/cudabuild/bin
