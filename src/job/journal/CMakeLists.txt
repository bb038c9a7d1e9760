shunt_add_library(DEPENDS base LIBRARIES SQLite3::SQLite3 PkgConfig::hiredis)
shunt_embed_file(shunt_job_journal redis_journal.lua)
