rockspec_format = "3.0"
package = "moonstage-etcd"
version = "dev-1"

-- `luarocks make` builds the checkout and ignores this URL. scripts/pack replaces it with the release URL.
source = { url = "git+file://." }

description = {
  summary = "An etcd coordinator for moonstage clusters: node discovery and leases",
  license = "MIT",
}

dependencies = { "lua >= 5.1, < 5.5", "moonstage-http == dev-1" }

-- The build type "builtin" would install the whole lua/ directory.
build = {
  type = "none",
  install = {
    lua = {
      ["moonstage.etcd"] = "lua/moonstage/etcd.lua",
      ["moonstage.etcd.gateway"] = "lua/moonstage/etcd/gateway.lua",
      ["moonstage.etcd.store"] = "lua/moonstage/etcd/store.lua",
    },
  },
  copy_directories = {},
}
