-- The lab's HTML report, which is rendered in a headless browser.
local command = require "spec.support.command"
local labs = require "moonstage.lab"
local ms = require "moonstage"
local shell = require "spec.support.shell"

local MARKUP = "</script><img src=x onerror=document.body.remove()><!--"

describe("a lab's report", function()
  local workspace
  setup(function() workspace = command.create_workspace() end)
  teardown(function() workspace:remove() end)

  it("reports the cause when it cannot be written", function()
    local lab = labs.new { nodes = 1 }
    finally(function() lab:close() end)
    assert.error_matches(function() lab:report(workspace.path .. "/none/run.html") end, "cannot write .*No such file")
  end)

  it("has samples from the whole run by default, at increasing intervals", function()
    local lab = labs.new { nodes = 2 }
    finally(function() lab:close() end)
    lab:run(600)
    local samples = lab:samples()
    assert.is_true(#samples < 250 and samples[2].time < 2 and samples[#samples].time > 580)
    assert.equal("/user", samples[2].nodes.b.tree[1].name)
  end)

  describe("in a browser #slow", function()
    -- Returns the page's body after its script and then the JavaScript in `actions` have run.
    local function render_page(name, fragment, actions)
      workspace:write("page.html", workspace:read(name) .. ("<script>%s</script>"):format(actions or ""))
      local page = shell.run(([[cd %s; HOME=$PWD chromium --headless --no-sandbox --disable-gpu --no-first-run \
        --disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=profile \
        --enable-logging=stderr --window-size=1400,1000 --dump-dom "file://$PWD/page.html#%s" 2>log]])
        :format(shell.quote(workspace.path), fragment))
      assert.not_matches(":CONSOLE", workspace:read("log")) -- An error, or a request that the page's policy blocked.
      return (page:match("<body.-</main>"):gsub("<span>(.-)</span>", "%1"))
    end

    local function count_matches(page, pattern) return select(2, page:gsub(pattern, "")) end

    it("shows 30 nodes during a partition, collapses a large tree, and escapes markup", function()
      local lab = labs.new { nodes = 30, sample = 2 }
      finally(function() lab:close() end)
      for _, name in ipairs { "n1", "n2" } do
        lab:on(name, function()
          ms.cluster.singleton { function() return {} end, name = MARKUP }
          ms.spawn { function()
            local function leaf() return {} end
            for _ = 1, 250 do ms.spawn(function() ms.spawn(leaf) return {} end) end
            labs.note(MARKUP)
            return {}
          end, name = "<b>\27" }
        end)
      end
      lab:run(3)
      local partition_time = lab:now()
      lab:partition { "n1", "n3" }
      lab:run(10)
      lab:report(workspace.path .. "/run.html")

      local page = render_page("run.html", "t=" .. partition_time - 0.1)
      assert.same({ 30, 0 }, { count_matches(page, 'class="member up'), count_matches(page, 'class="partition') })
      assert.matches("&lt;b&gt;%%1B</button><small> +500 inside", page)
      assert.matches("<b>&lt;/script&gt;&lt;img src=x.-on n1<", page)
      assert.not_matches("<img", (page:gsub('title="[^"]*"', "")))

      page = render_page("run.html", "t=0", [[
        const slider = document.getElementById("slider");
        slider.value = slider.max;
        slider.dispatchEvent(new Event("input"));
        document.getElementById("member-1").dispatchEvent(new Event("click"));
        [...document.querySelectorAll("#node button")].find(button => button.textContent.includes("<b>")).click();
        const names = [...document.querySelectorAll(".member .name")].map(name => name.getBoundingClientRect());
        const overlap = (a, b) =>
          a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
        if (names.length !== 30 || names.some(a => a.height < 10 || names.some(b => overlap(a, b)))) throw "unreadable";
      ]])
      assert.same({ 28, 2 }, { count_matches(page, 'class="member up'), count_matches(page, 'class="partition') })
      assert.matches("moved n1 → n2.*<h3>n2<.*and 476 more.*on n2<", page)
    end)

    it("shows the member states at a clicked event, for a closed lab without samples", function()
      local lab = labs.new { nodes = 5, sample = false }
      finally(function() lab:close() end)
      lab:run(1)
      lab:kill("e")
      lab:partition { "a" }
      lab:run(10)
      lab:close()
      lab:report(workspace.path .. "/plain.html")
      local page = render_page("plain.html", "t=0", [[
        const states = () => [...document.querySelectorAll(".member")].map(member => member.classList[1]).join();
        const seen = ["b,c,d lost contact", "a is out"].map(text => {
          [...document.querySelectorAll("#timeline button")].findLast(line => line.textContent.includes(text)).click();
          return states();
        });
        document.getElementById("about").textContent = seen.join(" then ");
      ]])
      assert.matches(">unreachable,up,up,up,ended then out,up,up,up,ended<", page)
    end)
  end)
end)
