local t = {} for i = 1, 12 do t[i] = ("%d:%s"):format(i * 7919 % 211, tostring(i / 3)) end
table.sort(t) local s = table.concat(t, ","):gsub("%d+", function(d) return #d end):upper()
local o = setmetatable({}, {__index = function(_, k) return k .. "!" end, __add = function() return 1 end})
s = s .. o.x .. (o + 1) .. select("#", table.unpack(t)) .. load("return 7 // 2 | 3")()
collectgarbage()
