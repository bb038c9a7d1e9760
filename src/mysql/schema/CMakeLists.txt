shunt_add_library(DEPENDS mysql/client)
