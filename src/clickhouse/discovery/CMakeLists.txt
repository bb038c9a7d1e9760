shunt_add_library(DEPENDS clickhouse/client LIBRARIES pugixml::pugixml)
