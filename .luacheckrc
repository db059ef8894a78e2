max_line_length = 120
exclude_files = { "build", "build.luarocks" }
include_files = { "**/*.lua", "rocks/*.rockspec", ".busted", ".luacheckrc" }

-- What both Lua 5.4 and LuaJIT have beyond "min", and what tells them apart.
stds.both = {
  read_globals = { "jit", debug = { fields = { "upvaluejoin" } }, package = { fields = { "searchpath" } } },
}
std = "min+both"

files["lua/moonstage/util/compat.lua"] = { std = "max" }
-- It replaces the coroutine functions of the VMs that run actors.
files["lua/moonstage/vm/coroutines.lua"] = { globals = { coroutine = { other_fields = true } } }
files["rocks/*.rockspec"] = { std = "rockspec" }
files["spec"] = { std = "max+busted" }
