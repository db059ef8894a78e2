-- The helpers that the binding calls to load modules and to send their exports. Each requires its module
-- at first use, since a VM that loads no user module needs few of them.
local compat = require "moonstage.util.compat"
local core = require "moonstage.core"

local module_helpers = {}

local helpers = core.helpers

---@param helper_name string
---@param module_name string
---@param function_name? string `helper_name` by default.
local function forward_helper(helper_name, module_name, function_name)
  helpers[helper_name] = function(...)
    helpers[helper_name] = require(module_name)[function_name or helper_name]
    return helpers[helper_name](...)
  end
end

function helpers.publish_loaders()
  if core.is_host then require("moonstage.vm.modules.loaders").publish_loaders() end
end

function helpers.index_modules()
  require("moonstage.vm.modules.exports").index()
  helpers.publish_loaders()
end

---@param must_reseed boolean
function helpers.update_worker(must_reseed)
  if must_reseed then math.randomseed(math.floor(core.random() * 2 ^ 53)) end
  if compat.is_luajit then require("moonstage.vm.modules.ffi_declarations").apply_script_declarations() end
end

---Call this last while moonstage loads: from here on the standard library may be indexed.
function module_helpers.set_up()
  for _, name in ipairs { "begin_module", "select_encoding", "import", "import_constant" } do
    forward_helper(name, "moonstage.vm.modules.exports")
  end
  forward_helper("install_script_searchers", "moonstage.vm.modules.loaders")
  forward_helper("deserialize_loader", "moonstage.vm.modules.loader_codec", "deserialize")

  function helpers.serialize_loader(loader)
    require("moonstage.vm.modules.exports").index()
    return require("moonstage.vm.modules.loader_codec").serialize(loader)
  end

  function helpers.index_module(name, result)
    require("moonstage.vm.modules.exports").index_module(name, result)
    helpers.publish_loaders()
  end

  if compat.is_luajit then require("moonstage.vm.modules.ffi_declarations").set_up() end
  if not core.is_host then return end
  require("moonstage.vm.modules.loaders").adopt_loaded_modules(function()
    require("moonstage.vm.modules.exports").index(true)
  end)
end

return module_helpers
