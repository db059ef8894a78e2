/* LuaJIT's tables are not read directly. vm/luajit/fast_path.lua encodes plain data instead. */
#include "codec/encode_direct.h"

bool msl_test_table_layout(lua_State *) { return false; }

bool msl_encode_directly(msl_encoder *, int) { return false; }
