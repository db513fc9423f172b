-- For Lmod. `cudabuild modulefile --format lua` prints this with the real prefix.
local prefix = "/opt/cudabuild"

help("Put cudabuild in front of a build command: cudabuild pip install flash-attn")
whatis("Description: Build CUDA extensions from the loaded modules")

-- Not prefix/bin, which also holds a python, a pip and a ninja.
prepend_path("PATH", pathJoin(prefix, "share/cudabuild/bin"))
