shunt_feature(dml PUBLIC shunt_mysql)
