-- Generates certificates for the specs. ca.pem signs server.pem (valid only for 127.0.0.1) and
-- client.pem; untrusted.pem is a CA that signs nothing. The key of NAME.pem is NAME.key.
local shell = require "spec.support.shell"

---@return string directory The caller removes it.
return function()
  return (shell.run([[
    cd "$(mktemp -d)"
    make() {
      name=$1; shift
      openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 \
        -keyout $name.key -out $name.pem "$@" 2>log || { cat log; exit 1; }
    }
    make ca -subj /CN=ca
    make untrusted -subj /CN=untrusted
    signed="-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    make server $signed -subj /O=server -addext subjectAltName=IP:127.0.0.1
    make client $signed -subj /O=client
    pwd
  ]]):match("[^\n]+"))
end
