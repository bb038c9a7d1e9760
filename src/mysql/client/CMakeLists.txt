shunt_add_library(DEPENDS job/engine mysql/sql LIBRARIES PkgConfig::mariadb)
