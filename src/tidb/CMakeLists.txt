shunt_feature(tidb PUBLIC shunt_mysql)
