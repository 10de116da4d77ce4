-- Opens a file, prints its finding and the text under it, applies the preferred fix and saves.

local function wait_for_findings(count)
  local arrived = vim.wait(120000, function()
    return #vim.diagnostic.get(0) == count
  end)
  assert(arrived, "expected " .. count .. " findings")
  return vim.diagnostic.get(0)
end

local function main()
  vim.cmd.edit(vim.fn.fnameescape("a b.py"))
  local found = wait_for_findings(1)[1]
  local marked = vim.api.nvim_buf_get_text(0, found.lnum, found.col, found.end_lnum, found.end_col, {})
  io.stdout:write(vim.json.encode({ found.code, marked[1] }))

  vim.api.nvim_win_set_cursor(0, { found.lnum + 1, found.col })
  vim.lsp.buf.code_action({
    apply = true,
    filter = function(action)
      return action.isPreferred
    end,
  })
  wait_for_findings(0)
  vim.cmd.write()
end

vim.schedule(function()
  local passed, problem = pcall(main)
  if not passed then
    io.stderr:write(problem)
  end
  vim.cmd(passed and "quitall!" or "cquit")
end)
