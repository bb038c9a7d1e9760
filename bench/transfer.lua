-- A sysbench script: each transaction updates two rows whose IDs differ by `--id_offset`.
sysbench.cmdline.options = {
  max_first_id = {"Maximum ID of the first updated row", 1},
  id_offset = {"ID of the second updated row minus ID of the first", 1}
}

function thread_init()
  connection = sysbench.sql.driver():connect()
end

function event()
  local id = sysbench.rand.uniform(1, sysbench.opt.max_first_id)
  connection:query("BEGIN")
  connection:query("UPDATE sbtest1 SET k = k - 1 WHERE id = " .. id)
  connection:query("UPDATE sbtest1 SET k = k + 1 WHERE id = " .. id + sysbench.opt.id_offset)
  connection:query("COMMIT")
end
